CFLAGS = -O2 -Wall -Wextra -Werror
LDFLAGS = -static

all: nvidia-vgpu-mgr vm-hold
