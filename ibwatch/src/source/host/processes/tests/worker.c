/* Stands in for launchers and their workers. It follows its arguments in turn:
 *
 *   NAME=VALUE  sets a variable, with the worker's number for a last '#'
 *   spawn:N     starts workers 0 to N - 1, as mp.spawn does, and goes no further itself
 *   lead:N      is worker 0 and starts the others, as Lightning does
 *   helper      starts a child that is no worker, as a data loader is
 *   title       moves the environment to the heap and blanks the original, as setproctitle does
 *   garble      points environ at nothing that can be read
 *
 * Each worker then prints its number and PID. All end when standard input does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

static void linger(void)
{
	char byte;

	while (read(0, &byte, 1) > 0)
		;
	_exit(0);
}

static void blank_environment(void)
{
	size_t count = 0;
	char **copy;

	while (environ[count])
		count++;
	copy = calloc(count + 1, sizeof(*copy));
	while (count--) {
		copy[count] = strdup(environ[count]);
		memset(environ[count], 0, strlen(environ[count]));
	}
	environ = copy;
}

/* The new worker's number, or -1 in the parent. */
static int start_workers(int first, int end)
{
	for (int number = first; number < end; number++)
		if (fork() == 0)
			return number;
	return -1;
}

int main(int argc, char **argv)
{
	int number = 0, count;

	for (int i = 1; i < argc; i++) {
		char *word = argv[i], *last = word + strlen(word) - 1;

		if (sscanf(word, "spawn:%d", &count) == 1) {
			if ((number = start_workers(0, count)) < 0)
				linger();
		} else if (sscanf(word, "lead:%d", &count) == 1) {
			if ((number = start_workers(1, count)) < 0)
				number = 0;
		} else if (!strcmp(word, "helper")) {
			if (fork() == 0)
				linger();
		} else if (!strcmp(word, "title")) {
			blank_environment();
		} else if (!strcmp(word, "garble")) {
			environ = (char **)8;
		} else {
			if (*last == '#')
				*last = '0' + number;
			putenv(word);
		}
	}
	dprintf(1, "%d %d\n", number, getpid());
	linger();
}
