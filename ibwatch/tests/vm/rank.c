/*
 * One rank of a ring, in NCCL's manner. In each step it tells the rank before it that it is clear to send,
 * waits to be told so by the rank after it, and writes that one a message. QP numbers travel through files,
 * so no connection manager knows of them.
 *
 * It obeys lines on standard input, and prints what it knows to be true as lines of JSON. See ranks.rs.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(2, "line %d: %s", __LINE__, #condition))

enum { PORT = 1, MTU = 1024, DEPTH = 32, SIGNAL_EVERY = 8 };
/* The QP to the next rank carries messages; the one to the previous rank, clear-to-sends. */
enum link { NEXT, PREVIOUS, LINKS };

static const char *device, *folder;
static int rank, ranks, size = 4096, gid_index = 1, timeout = 22, retries = 7, traffic_class, first_psn;
static int attempts = 1, compute_ms, first_length;
/* How many steps it has done, and the other rank of its machine. They meet before each. */
static volatile uint64_t *own_steps, *sibling_steps;
static bool exits_on_error, creates_in_thread;

/* What a rank publishes about itself. */
struct card {
	union ibv_gid gid;
	uint32_t qp[LINKS], rkey;
	uint64_t memory;
};

static struct memory {
	volatile uint64_t cleared; /* How many messages the next rank has asked for. */
	char message[];
} *memory;

static struct ibv_cq *cq;
static struct ibv_mr *region;
static struct ibv_qp *qps[LINKS];
static struct card peers[LINKS];

/* In steps. One is begun by its clear-to-send, and done once its messages are acknowledged and received. */
static uint64_t target, begun, posted, acknowledged, received;
static bool is_holding = true, has_failed, withholds_message, spins_next;
static int64_t computed_at_ms;

/* The latest writes. A completion's `wr_id` is an index here, or RECEIVE. */
enum { RECEIVE = 4 * DEPTH };
static struct request {
	enum ibv_wr_opcode opcode;
	uint32_t length, rkey;
	uint64_t address;
} requests[RECEIVE];

static uint64_t packets(uint64_t messages)
{
	return messages * ((size + MTU - 1) / MTU);
}

/* The counts are exact while the whole ring holds. */
static void report(const char *event)
{
	const uint64_t sent[] = { packets(acknowledged), begun }, got[] = { memory->cleared, packets(received) };
	char peer[INET6_ADDRSTRLEN];

	printf("{\"event\":\"%s\",\"rank\":%d,\"pid\":%d,\"steps\":%" PRIu64 ",\"qps\":[", event, rank, getpid(),
	       begun);
	for (enum link link = 0; link < LINKS; link++) {
		const uint8_t *gid = peers[link].gid.raw;
		bool is_ipv4 = gid[0] == 0;

		inet_ntop(is_ipv4 ? AF_INET : AF_INET6, gid + (is_ipv4 ? 12 : 0), peer, sizeof peer);
		printf("%s{\"qp\":%u,\"peer\":{\"address\":\"%s\",\"qp\":%u},\"path_mtu\":%d,"
		       "\"sent_packets\":%" PRIu64 ",\"received_packets\":%" PRIu64 "}",
		       link ? "," : "", qps[link]->qp_num, peer, peers[link].qp[!link], MTU, sent[link], got[link]);
	}
	puts("]}");
}

static void report_failure(const struct ibv_wc *completion)
{
	printf("{\"event\":\"failed\",\"rank\":%d,\"pid\":%d,\"status\":%d,\"vendor_error\":%u,\"qp\":%u", rank,
	       getpid(), completion->status, completion->vendor_err, completion->qp_num);
	if (completion->wr_id != RECEIVE) {
		const struct request *request = &requests[completion->wr_id];

		printf(",\"request\":{\"op\":\"%s\",\"length\":%u,\"remote_address\":%" PRIu64 ",\"rkey\":%u}",
		       request->opcode == IBV_WR_RDMA_WRITE ? "write" : "write_with_immediate", request->length,
		       request->address, request->rkey);
	}
	puts("}");
}

static void publish(const char *name, const struct card *card)
{
	char draft[PATH_MAX], path[PATH_MAX];
	FILE *file;

	snprintf(draft, sizeof draft, "%s/draft.%d", folder, rank);
	snprintf(path, sizeof path, "%s/%s.%d", folder, name, rank);
	MUST((file = fopen(draft, "w")) && fwrite(card, sizeof *card, 1, file) && !fclose(file));
	MUST(!rename(draft, path));
}

static struct card await(const char *name, enum link link)
{
	char path[PATH_MAX];
	struct card card;
	FILE *file;

	snprintf(path, sizeof path, "%s/%s.%d", folder, name, (rank + (link == NEXT ? 1 : ranks - 1)) % ranks);
	while (!(file = fopen(path, "r")))
		usleep(20000);
	MUST(fread(&card, sizeof card, 1, file) && !fclose(file));
	return card;
}

static struct ibv_qp *create_qp(void)
{
	struct ibv_qp_init_attr shape = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1,
			 .max_inline_data = sizeof begun },
	};
	struct ibv_qp_attr init = {
		.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
	};
	struct ibv_qp *qp;

	MUST(qp = ibv_create_qp(region->pd, &shape));
	MUST(!ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	return qp;
}

static void *create_qps(void *unused)
{
	for (enum link link = 0; link < LINKS; link++)
		qps[link] = create_qp();
	return unused;
}

static void connect_qp(struct ibv_qp *qp, union ibv_gid gid, uint32_t remote_qp)
{
	struct ibv_qp_attr terms = {
		.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = remote_qp, .min_rnr_timer = 12,
		.rq_psn = first_psn, .sq_psn = first_psn, .max_dest_rd_atomic = 1, .max_rd_atomic = 1,
		.timeout = timeout, .retry_cnt = retries, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = PORT,
			     .grh = { .dgid = gid, .sgid_index = gid_index, .hop_limit = 255,
				      .traffic_class = traffic_class } },
	};
	int error = -1;

	for (int attempt = 0; error && attempt < attempts; attempt++) {
		usleep(attempt * 100000);
		error = ibv_modify_qp(qp, &terms, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	}
	if (error) {
		printf("{\"event\":\"unconnected\",\"errno\":%d}\n", error);
		exit(1);
	}
	terms.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &terms, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void join_ring(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *domain;
	struct card own;
	pthread_t creator;

	while (devices && *devices && strcmp(ibv_get_device_name(*devices), device))
		devices++;
	MUST(devices && *devices && (context = ibv_open_device(*devices)));
	MUST(domain = ibv_alloc_pd(context));
	MUST(cq = ibv_create_cq(context, 4 * DEPTH, NULL, NULL, 0));
	if (first_length)
		MUST(!ibv_reg_mr(domain, malloc(first_length), first_length, IBV_ACCESS_LOCAL_WRITE));
	MUST(memory = calloc(1, sizeof *memory + size));
	MUST(region = ibv_reg_mr(domain, memory, sizeof *memory + size,
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));

	own = (struct card){ .rkey = region->rkey, .memory = (uintptr_t)memory };
	MUST(!ibv_query_gid(context, PORT, gid_index, &own.gid));
	if (creates_in_thread)
		MUST(!pthread_create(&creator, NULL, create_qps, NULL) && !pthread_join(creator, NULL));
	else
		create_qps(NULL);
	for (enum link link = 0; link < LINKS; link++)
		own.qp[link] = qps[link]->qp_num;
	publish("created", &own);
	for (enum link link = 0; link < LINKS; link++) {
		peers[link] = await("created", link);
		connect_qp(qps[link], peers[link].gid, peers[link].qp[!link]);
	}
	publish("connected", &own);
	for (enum link link = 0; link < LINKS; link++)
		await("connected", link);
}

static void post_write(enum link link, struct request request, void *from, int flags)
{
	static uint64_t count;
	struct ibv_sge piece = { .addr = (uintptr_t)from, .length = request.length, .lkey = region->lkey };
	struct ibv_send_wr *refused, work = {
		.wr_id = count++ % RECEIVE, .opcode = request.opcode, .send_flags = flags, .sg_list = &piece,
		.num_sge = 1, .wr.rdma = { .remote_addr = request.address, .rkey = request.rkey },
	};

	requests[work.wr_id] = request;
	MUST(!ibv_post_send(qps[link], &work, &refused));
}

static void write_message(enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct request request = { opcode, size, rkey, peers[NEXT].memory + sizeof *memory };

	post_write(NEXT, request, memory->message, IBV_SEND_SIGNALED);
}

static void begin_step(void)
{
	struct request clear = { IBV_WR_RDMA_WRITE, sizeof begun, peers[PREVIOUS].rkey, peers[PREVIOUS].memory };
	struct ibv_recv_wr *refused, receive = { .wr_id = RECEIVE };

	MUST(!ibv_post_recv(qps[PREVIOUS], &receive, &refused));
	begun++;
	post_write(PREVIOUS, clear, &begun, IBV_SEND_INLINE | (begun % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED));
}

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Until its next command. It stands for computing, so the step before is complete, whenever the command came. */
static void spin(void)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };

	for (int64_t end = now_ms() + 120000; now_ms() < end && !poll(&input, 1, 0);)
		;
	spins_next = false;
}

static bool has_computed(void)
{
	if (own_steps)
		*own_steps = begun;
	if (sibling_steps && *sibling_steps < begun)
		return false;
	if (spins_next)
		spin();
	if (!computed_at_ms)
		computed_at_ms = now_ms() + compute_ms;
	return now_ms() >= computed_at_ms;
}

static void advance(void)
{
	struct ibv_wc completion;

	while (ibv_poll_cq(cq, 1, &completion) > 0) {
		if (completion.status != IBV_WC_SUCCESS) {
			report_failure(&completion);
			if (exits_on_error)
				_exit(1);
			has_failed = true;
		} else if (completion.wr_id == RECEIVE) {
			received++;
		} else if (completion.qp_num == qps[NEXT]->qp_num) {
			acknowledged++;
		}
	}
	if (has_failed)
		return;
	if (acknowledged == begun && received == begun) {
		if (begun < target) {
			if (has_computed()) {
				computed_at_ms = 0;
				begin_step();
			}
		} else if (!is_holding) {
			is_holding = true;
			report("held");
		}
	}
	if (!withholds_message && posted < begun && posted < memory->cleared) {
		posted++;
		write_message(IBV_WR_RDMA_WRITE_WITH_IMM, peers[NEXT].rkey);
	}
}

static void obey(const char *line)
{
	char path[64];

	if (sscanf(line, "until %" SCNu64, &target) == 1) {
		is_holding = false;
	} else if (sscanf(line, "compute %d", &compute_ms) == 1) {
		computed_at_ms = 0;
	} else if (!strcmp(line, "spin\n")) {
		spins_next = true;
	} else if (sscanf(line, "write %63s", path) == 1) {
		MUST(write(open(path, O_WRONLY), "x", 1) == 1);
	} else if (!strcmp(line, "withhold\n") || !strcmp(line, "release\n")) {
		withholds_message = *line == 'w';
	} else if (!strcmp(line, "pause\n")) {
		target = begun;
		is_holding = true;
		report("paused");
	} else if (!strcmp(line, "bad-key\n")) {
		write_message(IBV_WR_RDMA_WRITE, peers[NEXT].rkey ^ 0x5500);
	} else if (!strcmp(line, "close\n")) {
		MUST(!ibv_destroy_qp(qps[NEXT]) && !ibv_destroy_qp(qps[PREVIOUS]) && !ibv_destroy_cq(cq));
		exit(0);
	} else if (!strcmp(line, "fail\n")) {
		exit(1);
	} else if (!strcmp(line, "exit\n")) {
		exit(0);
	} else {
		errx(2, "unknown command: %s", line);
	}
}

static void *work(void *unused)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	char line[64];

	pthread_setname_np(pthread_self(), "proxy");
	join_ring();
	report("connected");
	for (;;) {
		advance();
		/* It sleeps where NCCL would spin, since all ranks share the guest's CPU. */
		int64_t computing = computed_at_ms - now_ms();

		if (poll(&input, 1, is_holding || has_failed ? 50 : computing > 0 ? computing : compute_ms ? 10 : 2) > 0)
			obey(fgets(line, sizeof line, stdin) ? line : "exit\n");
	}
	return unused;
}

/* The file is shared by the two ranks of a machine, and its name ends with which of them this is. */
static void meet_sibling(char *name)
{
	int own = name[strlen(name) - 1] - '0', file;
	uint64_t *steps;

	name[strlen(name) - 1] = 0;
	MUST((file = open(name, O_RDWR | O_CREAT, 0600)) >= 0 && !ftruncate(file, 2 * sizeof *steps));
	MUST((steps = mmap(NULL, 2 * sizeof *steps, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) != MAP_FAILED);
	own_steps = steps + own;
	sibling_steps = steps + !own;
}

int main(int count, char **words)
{
	pthread_t worker;

	for (int flag; (flag = getopt(count, words, "s:g:t:r:c:p:a:w:m:l:ex")) != -1;) {
		switch (flag) {
		case 's': size = atoi(optarg); break;
		case 'g': gid_index = atoi(optarg); break;
		case 't': timeout = atoi(optarg); break;
		case 'r': retries = atoi(optarg); break;
		case 'c': traffic_class = atoi(optarg); break;
		case 'p': first_psn = atoi(optarg); break;
		case 'a': attempts = atoi(optarg); break;
		case 'w': compute_ms = atoi(optarg); break;
		case 'm': meet_sibling(optarg); break;
		case 'l': first_length = atoi(optarg); break;
		case 'e': creates_in_thread = true; break;
		case 'x': exits_on_error = true; break;
		default: return 2;
		}
	}
	if (count - optind != 4)
		errx(2, "usage: rank [FLAGS] DEVICE FOLDER RANK RANKS");
	device = words[optind];
	folder = words[optind + 1];
	rank = atoi(words[optind + 2]);
	ranks = atoi(words[optind + 3]);
	/* Unbuffered, so that `poll` sees every line that is left to read. */
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* The kernel then names a thread as the QPs' owner, and not the process. */
	MUST(!pthread_create(&worker, NULL, work, NULL));
	return pthread_join(worker, NULL);
}
