/* Preloaded into rping and perftest, to make them do two things that they have no flag for. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

int rdma_reject(void *id, const void *private_data, uint8_t length);

/* Refuses as an NVMe-oF target does: record format 0, status 4, "invalid host send queue size". */
int rdma_accept(void *id, void *parameters)
{
	static const uint8_t refusal[] = { 0, 0, 4, 0 };

	rdma_reject(id, refusal, sizeof refusal);
	return -1;
}

/* perftest asks for 7 retries, which Soft-RoCE, unlike a NIC, takes to mean for ever. */
int ibv_modify_qp(void *qp, uint8_t *attributes, int mask)
{
	enum { RETRY_CNT = 131 }; /* Its offset in struct ibv_qp_attr. */
	int (*modify)(void *, uint8_t *, int) = dlvsym(RTLD_NEXT, "ibv_modify_qp", "IBVERBS_1.1");

	attributes[RETRY_CNT] = 3;
	return modify(qp, attributes, mask);
}
