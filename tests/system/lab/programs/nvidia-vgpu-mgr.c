/* Stands in for NVIDIA's vGPU daemon. The exporter looks only for a live process of this name. */
#include <unistd.h>

int main(void)
{
	for (;;)
		pause();
}
