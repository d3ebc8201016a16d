/*
 * Lays out queues as a ConnectX and its library would, with the structures and helpers of mlx5dv.h.
 * For each case it prints a line of JSON: where the rings lie, and what `ibv_poll_cq` would have said.
 * After an empty line it obeys one word from standard input. See tests.rs.
 */
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { QP = 0x1234ab, OTHER_QP = 0x1234ac, BLOCKS = 16, ENTRIES = 4096, RKEY = 0x1fbeef, CASES = 16 };
static const uint64_t REMOTE = 0x7f00aabbcc00;

static struct rings {
	uint8_t send[BLOCKS * MLX5_SEND_WQE_BB], cq[ENTRIES * 128];
	__be32 doorbell[2];
} *all, *rings;
static int entry_size;

static void *segment(uint16_t block, int index)
{
	return rings->send + (block * MLX5_SEND_WQE_BB + index * 16) % sizeof rings->send;
}

static struct mlx5_cqe64 *entry(unsigned index)
{
	return (void *)(rings->cq + (index % ENTRIES + 1) * entry_size - 64);
}

/* A CQ that has gone round with successes, and whose consumer stands at `consumed`. */
static void begin(int size, unsigned consumed)
{
	rings = rings ? rings + 1 : all;
	entry_size = size;
	for (unsigned index = 0; index < ENTRIES; index++) {
		entry(index)->op_own = MLX5_CQE_REQ << 4 | 1;
		entry(index)->sop_drop_qpn = htobe32(MLX5_OPCODE_RDMA_WRITE << 24 | QP);
	}
	rings->doorbell[0] = htobe32(consumed & 0xffffff);
}

static void fail(unsigned index, int kind, int syndrome, uint32_t qp, uint16_t block)
{
	*(struct mlx5_err_cqe *)entry(index) = (struct mlx5_err_cqe){
		.vendor_err_synd = 129, .syndrome = syndrome, .s_wqe_opcode_qpn = htobe32(qp),
		.wqe_counter = htobe16(block), .op_own = kind << 4 | 1,
	};
}

static void fault(unsigned index)
{
	fail(index, MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, QP, 0);
	((struct mlx5_err_cqe *)entry(index))->vendor_err_synd = MLX5_CQE_VENDOR_SYNDROME_ODP_PFAULT;
}

/* With `pieces` of 1000 bytes each, or for none with 20 bytes inline. */
static void post(uint16_t block, int opcode, int pieces)
{
	int next = 1;

	if (opcode != MLX5_OPCODE_SEND)
		*(struct mlx5_wqe_raddr_seg *)segment(block, next++) = (struct mlx5_wqe_raddr_seg){ htobe64(REMOTE), htobe32(RKEY) };
	if (opcode == MLX5_OPCODE_ATOMIC_CS)
		memset(segment(block, next++), 0x55, sizeof(struct mlx5_wqe_atomic_seg));
	for (int piece = 0; piece < pieces; piece++)
		mlx5dv_set_data_seg(segment(block, next++), opcode == MLX5_OPCODE_ATOMIC_CS ? 8 : 1000, 7, 0x1000);
	if (!pieces) {
		memset(segment(block, next), 'x', 16);
		((struct mlx5_wqe_inl_data_seg *)segment(block, next++))->byte_count = htobe32(20 | MLX5_INLINE_SEG);
		memset(segment(block, next++), 'x', 16);
	}
	mlx5dv_set_ctrl_seg(segment(block, 0), block, opcode, 0, QP, 0, next, 0, 0);
}

static void end(const char *name, int status, const char *op, int length)
{
	int is_remote = *op && strcmp(op, "send") && strcmp(op, "receive");

	printf("{\"name\":\"%s\",\"qp\":%d,\"send\":%lu,\"blocks\":%d,\"cq\":%lu,\"entries\":%d,\"entry_size\":%d,"
	       "\"doorbell\":%lu,\"truth\":[%d,%d,\"%s\",%d,%lu,%d]}\n",
	       name, QP, (uintptr_t)rings->send, BLOCKS, (uintptr_t)rings->cq, ENTRIES, entry_size,
	       (uintptr_t)rings->doorbell, status, status ? 129 : 0, op, length, is_remote ? REMOTE : 0,
	       is_remote ? RKEY : 0);
}

static void lay_out(void)
{
	begin(64, 5000);
	post(0x4321, MLX5_OPCODE_RDMA_WRITE_IMM, 1);
	fail(4700, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, QP, 0x4321);
	for (unsigned index = 4701; index < 5000; index++)
		fail(index, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, QP, 0x4322);
	end("polled, with flushes behind it", IBV_WC_RETRY_EXC_ERR, "write", 1000);

	begin(128, ENTRIES - 2);
	post(BLOCKS - 1, MLX5_OPCODE_RDMA_READ, 5);
	fail(ENTRIES + 3, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, QP, BLOCKS - 1);
	end("not yet polled, across the ends of both rings", IBV_WC_REM_ACCESS_ERR, "read", 5000);

	begin(64, 1);
	post(3, MLX5_OPCODE_SEND, 0);
	fail(0, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, QP, 3);
	end("inline", IBV_WC_RNR_RETRY_EXC_ERR, "send", 20);

	begin(64, 1);
	post(3, MLX5_OPCODE_ATOMIC_CS, 1);
	fail(0, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, QP, 3);
	end("atomic", IBV_WC_REM_INV_REQ_ERR, "cmp_swap", 8);

	begin(64, 1);
	post(3 + BLOCKS, MLX5_OPCODE_RDMA_WRITE, 1);
	fail(0, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, QP, 3);
	end("its request is overwritten", IBV_WC_LOC_PROT_ERR, "", 0);

	begin(64, 1);
	fail(0, MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, QP, 0);
	end("a receive", IBV_WC_LOC_LEN_ERR, "receive", 0);

	begin(64, 1);
	fault(0);
	end("a page fault on a shared receive queue", IBV_WC_SUCCESS, "", 0);

	begin(64, 1);
	fault(0);
	fail(2, MLX5_CQE_RESP_ERR, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, QP, 0);
	end("an aborted receive behind a page fault", IBV_WC_REM_ABORT_ERR, "receive", 0);

	begin(64, 3);
	fail(0, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR, OTHER_QP, 0);
	fail(1, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, QP, 0);
	fail(2, MLX5_CQE_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR, QP, 0);
	entry(2)->op_own |= 3 << 2;
	end("another QP's, a flush and a compressed one", IBV_WC_SUCCESS, "", 0);
}

int main(int count, char **words)
{
	const size_t size = CASES * sizeof *all;
	char word[16] = "";

	/* After the exec. */
	if (count > 1)
		return getchar() != EOF;
	all = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	lay_out();
	puts("");
	fflush(stdout);
	if (scanf("%15s", word) != 1 || getchar() != '\n' || !strcmp(word, "exit"))
		return 0;
	if (!strcmp(word, "exec"))
		return execl("/proc/self/exe", words[0], "again", NULL);
	if (!strcmp(word, "unmap"))
		munmap(all, size);
	else
		for (size_t at = 0; at < size; at++)
			((uint8_t *)all)[at] = rand();
	return getchar() != EOF;
}
