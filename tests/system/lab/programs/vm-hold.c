/* Opens a VFIO device as a starting VM does, prints "holding", and keeps it until killed.
 * Exits 1 if the kernel says that the IOMMU group is not viable. */
#include <err.h>
#include <fcntl.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int must(int result, const char *what)
{
	if (result < 0)
		err(2, "%s", what);
	return result;
}

int main(int argc, char **argv)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	int group, container;

	if (argc != 3)
		errx(2, "usage: vm-hold /dev/vfio/GROUP ADDRESS");

	group = must(open(argv[1], O_RDWR), argv[1]);
	must(ioctl(group, VFIO_GROUP_GET_STATUS, &status), "group status");
	if (!(status.flags & VFIO_GROUP_FLAGS_VIABLE))
		errx(1, "the group is not viable");

	container = must(open("/dev/vfio/vfio", O_RDWR), "container");
	must(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), "set container");
	must(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), "set IOMMU");
	must(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, argv[2]), argv[2]);

	puts("holding");
	fflush(stdout);
	for (;;)
		pause();
}
