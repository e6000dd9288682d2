# What the build, the tests and the linters need. Only this file uses the network, and
# mk/web.mk if the npm packages are missing or out of date.

TOOLS := .tools
PEERS := .peers

.PHONY: setup peers
setup:
	@mk/packages.sh
	@mk/tools.sh $(TOOLS)
	@mk/web.sh all

peers:
	@mk/peers.sh $(PEERS)

# In `make -j setup test`, nothing may be compiled until the packages are there.
ifneq ($(filter setup,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
