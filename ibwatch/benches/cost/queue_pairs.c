/* Holds so many connected QPs on the first device, until its standard input ends. */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : err(2, "line %d: %s", __LINE__, #condition))

enum { PORT = 1, GID_INDEX = 1 };

static void add_qp(struct ibv_pd *domain, struct ibv_cq *cq, union ibv_gid gid)
{
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = { .max_send_wr = 1, .max_recv_wr = 1 },
	};
	struct ibv_qp_attr terms = {
		.qp_state = IBV_QPS_INIT, .port_num = PORT, .path_mtu = IBV_MTU_1024, .timeout = 20, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .dgid = gid, .sgid_index = GID_INDEX } },
	};
	struct ibv_qp *qp;

	MUST(qp = ibv_create_qp(domain, &shape));
	MUST(!ibv_modify_qp(qp, &terms, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	terms.qp_state = IBV_QPS_RTR;
	terms.dest_qp_num = qp->qp_num;
	MUST(!ibv_modify_qp(qp, &terms, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	terms.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &terms, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

int main(int count, char **words)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *domain;
	struct ibv_cq *cq;
	union ibv_gid gid;

	MUST(count == 2 && devices && *devices && (context = ibv_open_device(*devices)));
	MUST((domain = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 1, NULL, NULL, 0)));
	MUST(!ibv_query_gid(context, PORT, GID_INDEX, &gid));
	for (int left = atoi(words[1]); left > 0; left--)
		add_qp(domain, cq, gid);
	puts("ready");
	fflush(stdout);
	return getchar() != EOF;
}
