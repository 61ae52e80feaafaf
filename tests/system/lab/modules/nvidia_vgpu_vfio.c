// SPDX-License-Identifier: GPL-2.0-only
/*
 * Stands in for NVIDIA's vGPU module. While they are on the nvidia driver, a T4 and each VF
 * of an A100 are mdev parents, with one made-up vGPU type.
 */
#include <linux/mdev.h>
#include <linux/module.h>
#include <linux/version.h>
#include <linux/vfio.h>
#include <linux/xarray.h>

#include "lab.h"

struct parent {
	struct mdev_parent mdev;
	struct mdev_type type;
	struct mdev_type *types[1];
};

struct vgpu {
	struct vfio_device vfio;
};

/* By pci_dev_id(). */
static DEFINE_XARRAY(parents);
static DEFINE_MUTEX(parents_lock);

static const struct vfio_device_ops vgpu_ops = {
	.name = "lab-vgpu",
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
	.release = vfio_free_device,
#endif
};

static int vgpu_probe(struct mdev_device *mdev)
{
	struct vgpu *vgpu = vfio_alloc_device(vgpu, vfio, &mdev->dev, &vgpu_ops);
	int err;

	if (IS_ERR(vgpu))
		return PTR_ERR(vgpu);
	dev_set_drvdata(&mdev->dev, vgpu);
	err = vfio_register_emulated_iommu_dev(&vgpu->vfio);
	if (err)
		vfio_put_device(&vgpu->vfio);
	return err;
}

static void vgpu_remove(struct mdev_device *mdev)
{
	struct vgpu *vgpu = dev_get_drvdata(&mdev->dev);

	vfio_unregister_group_dev(&vgpu->vfio);
	vfio_put_device(&vgpu->vfio);
}

static struct mdev_driver vgpu_driver = {
	.device_api = VFIO_DEVICE_API_PCI_STRING,
	.max_instances = 1,
	.driver = { .name = "nvidia-vgpu-vfio", .owner = THIS_MODULE },
	.probe = vgpu_probe,
	.remove = vgpu_remove,
};

static int add_parent(struct pci_dev *pdev)
{
	struct parent *parent = kzalloc(sizeof(*parent), GFP_KERNEL);
	int err;

	if (!parent)
		return -ENOMEM;
	parent->type.sysfs_name = pdev->is_virtfn ? "468" : "231";
	parent->type.pretty_name = pdev->is_virtfn ? "GRID A100-4C" : "GRID T4-2Q";
	parent->types[0] = &parent->type;
	err = mdev_register_parent(&parent->mdev, &pdev->dev, &vgpu_driver, parent->types, 1);
	if (err)
		kfree(parent);
	else
		xa_store(&parents, pci_dev_id(pdev), parent, GFP_KERNEL | __GFP_NOFAIL);
	return err;
}

static int set_parent(struct device *dev, bool wanted)
{
	struct pci_dev *pdev = to_pci_dev(dev);
	struct parent *parent;
	int err = 0;

	if (!pdev->is_virtfn && pdev->device != DEVICE_T4)
		return 0;
	mutex_lock(&parents_lock);
	parent = xa_load(&parents, pci_dev_id(pdev));
	if (wanted && !parent) {
		err = add_parent(pdev);
	} else if (!wanted && parent) {
		mdev_unregister_parent(&parent->mdev);
		kfree(xa_erase(&parents, pci_dev_id(pdev)));
	}
	mutex_unlock(&parents_lock);
	return err;
}

static int set_each_parent(struct device *dev, void *wanted)
{
	return set_parent(dev, *(bool *)wanted);
}

static int set_all_parents(bool wanted)
{
	return driver_for_each_device(&nvidia_driver.driver, NULL, &wanted, set_each_parent);
}

static int set_named_parent(const char *value, const struct kernel_param *param)
{
	struct device *dev;
	char address[16];
	int wanted, err;

	if (sscanf(value, "%15s %d", address, &wanted) != 2)
		return -EINVAL;
	dev = driver_find_device_by_name(&nvidia_driver.driver, address);
	if (!dev)
		return -ENODEV;
	err = set_parent(dev, wanted);
	put_device(dev);
	return err;
}

static const struct kernel_param_ops parent_ops = { .set = set_named_parent };
module_param_cb(parent, &parent_ops, NULL, 0200);
MODULE_PARM_DESC(parent, "\"ADDRESS 0\" withdraws a parent, \"ADDRESS 1\" registers it again");

static int on_bus_event(struct notifier_block *block, unsigned long action, void *data)
{
	struct device *dev = data;

	if (action == BUS_NOTIFY_BOUND_DRIVER && dev->driver == &nvidia_driver.driver)
		set_parent(dev, true);
	else if (action == BUS_NOTIFY_UNBIND_DRIVER)
		set_parent(dev, false);
	return NOTIFY_OK;
}

static struct notifier_block bus_notifier = { .notifier_call = on_bus_event };

static void withdraw(void)
{
	bus_unregister_notifier(&pci_bus_type, &bus_notifier);
	set_all_parents(false);
	mdev_unregister_driver(&vgpu_driver);
}
module_exit(withdraw);

static int __init vgpu_init(void)
{
	int err = mdev_register_driver(&vgpu_driver);

	if (err)
		return err;
	err = bus_register_notifier(&pci_bus_type, &bus_notifier) ?: set_all_parents(true);
	if (err)
		withdraw();
	return err;
}
module_init(vgpu_init);

MODULE_DESCRIPTION("Test only: a stand-in for NVIDIA's vGPU module");
MODULE_LICENSE("GPL");
