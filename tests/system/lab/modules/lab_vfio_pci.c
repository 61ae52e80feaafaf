// SPDX-License-Identifier: GPL-2.0-only
/*
 * A VFIO variant driver that refuses every device. The kernel's vfio-pci refuses some too, but
 * cannot be paused in its probe, while the device's "driver" link already names it.
 */
#include <linux/module.h>

#include "lab.h"

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	nvidia_reach("probe-vfio");
	return -EBUSY;
}

/* With no ids, it matches only through driver_override. */
static struct pci_driver variant_driver = {
	.name = "lab_vfio_pci",
	.probe = probe,
	.driver_managed_dma = true,
};
module_pci_driver(variant_driver);

MODULE_DESCRIPTION("Test only: a VFIO variant driver whose probe fails");
MODULE_LICENSE("GPL");
