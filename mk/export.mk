# The programs that the export is tested against. The Collector takes minutes to compile.

.PHONY: export-peers export-peers-full

interop interop-full: export-peers
interop-full: export-peers-full

export-peers: deploy-peers # One at a time, since each may run apt.
	@mk/export_peers.sh $(PEERS) prometheus pprof

export-peers-full: export-peers
	@mk/export_peers.sh $(PEERS) otelcol

.PHONY: bench-peers
bench: bench-peers
bench-peers: peers
	@mk/export_peers.sh $(PEERS) otel-profiler
