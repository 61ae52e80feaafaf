/* A stand-in for libnvidia-ml.so.1. It acts on the word in the file $FAKE_NVML/behaviour,
 * and appends the start and the end of each session to $FAKE_NVML/calls. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };

static FILE *open_file(const char *name, const char *mode)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/%s", getenv("FAKE_NVML"), name);
	return fopen(path, mode);
}

static void note(const char *call)
{
	FILE *calls = open_file("calls", "a");

	fprintf(calls, "%s %d\n", call, getpid());
	fclose(calls);
}

static int behaves(const char *wanted)
{
	char word[32] = "";
	FILE *file = open_file("behaviour", "r");
	int found = fscanf(file, "%31s", word);

	fclose(file);
	return found == 1 && !strcmp(word, wanted);
}

int nvmlInit_v2(void)
{
	note("init");
	printf("chatter from the library");
	fflush(stdout);
	if (behaves("crash"))
		raise(SIGKILL);
	if (behaves("hang-hard"))
		signal(SIGTERM, SIG_IGN);
	while (behaves("hang") || behaves("hang-hard"))
		sleep(1);
	if (behaves("all-lost"))
		return GPU_IS_LOST;
	if (behaves("no-permission"))
		return NO_PERMISSION;
	return behaves("mismatch") ? VERSION_MISMATCH : SUCCESS;
}

int nvmlShutdown(void)
{
	note("shutdown");
	while (behaves("lost"))
		sleep(1);
	return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device)
{
	*device = device;
	return behaves("lost") && strstr(address, ":81:") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetHostVgpuMode(void *device, unsigned int *mode)
{
	(void)device;
	*mode = behaves("sriov");
	return behaves("sriov") || behaves("non-sriov") ? SUCCESS : NOT_SUPPORTED;
}
