/*
 * NCCL's connections as a ConnectX and its library would move them, with the structures of mlx5dv.h. Each has a QP that sends and one
 * that receives, with a CQ for each. It prints where the rings lie, a line for each QP, and then obeys lines on standard input.
 */
#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BLOCKS = 512, ENTRIES = 512, MESSAGE = 128 << 10, CLEARING = 64, SIGNAL_EVERY = 256, FIRST_QP = 0x1234ab };

static struct doorbell {
	volatile __be32 record[2];
	char rest_of_the_line[56];
} *doorbells;

static struct rings {
	uint8_t send[BLOCKS][MLX5_SEND_WQE_BB];
	struct mlx5_cqe64 cq[ENTRIES];
} *rings;

static struct counts {
	uint32_t posted, completed, receives, received, written, polled;
} *counts;

/* Even QPs send, and the one after each receives from it. */
static int qps;
static bool polls = true;

static void post(int qp, int opcode, uint32_t length, bool is_signalled)
{
	uint32_t index = counts[qp].posted++;
	uint8_t *block = rings[qp].send[index % BLOCKS];

	mlx5dv_set_ctrl_seg((void *)block, index, opcode, 0, FIRST_QP + qp, is_signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0, 3, 0, 0);
	mlx5dv_set_data_seg((void *)(block + sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_raddr_seg)), length, 7, 0x1000);
	doorbells[2 * qp].record[MLX5_SND_DBR] = htobe32(counts[qp].posted & 0xffff);
}

/* No entry has a time stamp. */
static void complete(int qp, int kind, uint32_t place)
{
	uint32_t index = counts[qp].written++;

	rings[qp].cq[index % ENTRIES] = (struct mlx5_cqe64){
		.sop_drop_qpn = htobe32(FIRST_QP + qp), .wqe_counter = htobe16(place), .op_own = kind << 4 | index / ENTRIES % 2,
	};
	while (polls && counts[qp].polled != counts[qp].written &&
	       mlx5dv_get_cqe_opcode(&rings[qp].cq[counts[qp].polled % ENTRIES]) != MLX5_CQE_INVALID)
		doorbells[2 * qp + 1].record[0] = htobe32(++counts[qp].polled & 0xffffff);
}

static void post_receive(int sender)
{
	doorbells[2 * (sender + 1)].record[MLX5_RCV_DBR] = htobe32(++counts[sender + 1].receives & 0xffff);
}

static void write_clearing(int sender)
{
	uint32_t index = counts[sender + 1].posted;

	post(sender + 1, MLX5_OPCODE_RDMA_WRITE, CLEARING, index % SIGNAL_EVERY == 0);
	if (index % SIGNAL_EVERY == 0)
		complete(sender + 1, MLX5_CQE_REQ, index);
}

static void clear(int sender)
{
	post_receive(sender);
	write_clearing(sender);
}

static void send_message(int sender)
{
	post(sender, MLX5_OPCODE_RDMA_WRITE_IMM, MESSAGE, true);
}

static void deliver(int sender)
{
	complete(sender + 1, MLX5_CQE_RESP_WR_IMM, counts[sender + 1].received++);
	complete(sender, MLX5_CQE_REQ, counts[sender].completed++);
}

static void move(int sender)
{
	clear(sender);
	send_message(sender);
	deliver(sender);
}

static void repeat(void (*action)(int), int times)
{
	while (times--)
		for (int sender = 0; sender < qps; sender += 2)
			action(sender);
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Each word is followed by a number: how often, or for how many milliseconds. Returns how often it has done so. */
static long obey(const char *word, int number, size_t size)
{
	static const struct { const char *word; void (*action)(int); } actions[] = {
		{ "move", move }, { "clear", clear }, { "send", send_message }, { "deliver", deliver },
		{ "receive", post_receive }, { "ask", write_clearing },
	};
	long rounds = 0;

	for (size_t index = 0; index < sizeof actions / sizeof *actions; index++)
		if (!strcmp(word, actions[index].word))
			repeat(actions[index].action, number);
	if (!strcmp(word, "spin"))
		for (double end = seconds() + number / 1e3; seconds() < end; rounds++)
			repeat(move, 1);
	if (!strcmp(word, "poll"))
		polls = number;
	if (!strcmp(word, "garbage"))
		for (size_t byte = 0; byte < size; byte++)
			((uint8_t *)rings)[byte] = random();
	if (!strcmp(word, "unmap"))
		munmap(rings, size);
	return rounds;
}

int main(int count, char **words)
{
	size_t size;
	char word[16];

	qps = 2 * atoi(words[count - 1]);
	size = qps * (sizeof *rings + 2 * sizeof *doorbells);
	rings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	doorbells = (void *)(rings + qps);
	counts = calloc(qps, sizeof *counts);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int qp = 0; qp < qps; qp++) {
		for (int index = 0; index < ENTRIES; index++)
			rings[qp].cq[index].op_own = MLX5_CQE_INVALID << 4;
		printf("%d %lu %lu %d %lu %lu %d\n", FIRST_QP + qp, (uintptr_t)rings[qp].send, (uintptr_t)&doorbells[2 * qp], BLOCKS,
		       (uintptr_t)rings[qp].cq, (uintptr_t)&doorbells[2 * qp + 1], ENTRIES);
	}
	for (int number; scanf("%15s %d", word, &number) == 2;)
		printf("%ld\n", obey(word, number, size));
	return 0;
}
