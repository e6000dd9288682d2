# Cross-builds for aarch64 on x86-64 Debian: `make arm-TARGET` makes TARGET in build/aarch64.

ARM_ROOT = $(abspath $(PEERS))/arm64
ARM_LIBDIR = $(ARM_ROOT)/usr/lib/aarch64-linux-gnu
ARM_BUILD ?= $(BUILD)/aarch64
ARM_CC ?= aarch64-linux-gnu-gcc

.PHONY: arm-setup
arm-setup:
	@mk/packages.sh arm $(ARM_ROOT)

# -B, since the compiler would otherwise prefer a C library of its own to the sysroot's.
arm-%: arm-setup
	@PKG_CONFIG_SYSROOT_DIR=$(ARM_ROOT) PKG_CONFIG_LIBDIR=$(ARM_LIBDIR)/pkgconfig:$(ARM_ROOT)/usr/share/pkgconfig \
		$(MAKE) BUILD=$(ARM_BUILD) SYSROOT=$(ARM_ROOT) EMULATOR="qemu-aarch64 -L $(ARM_ROOT)" \
		CC="$(ARM_CC) --sysroot=$(ARM_ROOT) -B$(ARM_LIBDIR)" $*

# The guests of tests/interop/test_arm.py. Debian 13's has pages of 16 KiB, and signs return addresses.
ARM_GUEST := busybox linux-image-cloud-arm64 python3

.PHONY: guest-peers guest-peers-full
interop: guest-peers
interop-full: guest-peers-full

guest-peers: deploy-peers history-peers # One at a time, since each may run apt.
	@mk/packages.sh arm $(ARM_ROOT)
	@bash -c 'source mk/apt.sh && apt_install qemu-system-arm'
	@mk/arm_root.sh $(PEERS)/arm64-guest $(ARM_GUEST)

guest-peers-full: guest-peers deploy-peers-full
	@mk/arm_root.sh $(PEERS)/arm64-torch $(ARM_GUEST) python3-torch
	@RELEASE=trixie mk/arm_root.sh $(PEERS)/arm64-16k busybox linux-image-arm64-16k python3
