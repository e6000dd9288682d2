// The OpenTelemetry eBPF profiler as a Collector runs it, with a consumer that only counts.
//
// It samples every process that it can see, so it refuses to run in the host's PID namespace.
// After each report it prints how many samples the processes in its arguments have had so far.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	"go.opentelemetry.io/ebpf-profiler/collector"
	"go.opentelemetry.io/ebpf-profiler/collector/config"
	"go.opentelemetry.io/ebpf-profiler/tracer"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"
)

const hostPIDNamespace = "pid:[4026531836]"

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func samplesOf(profiles pprofile.Profiles, pids []string) (count int) {
	for _, resource := range profiles.ResourceProfiles().All() {
		pid, _ := resource.Resource().Attributes().Get("process.pid")
		if !slices.Contains(pids, pid.AsString()) {
			continue
		}
		for _, scope := range resource.ScopeProfiles().All() {
			for _, profile := range scope.Profiles().All() {
				for _, sample := range profile.Samples().All() {
					count += sample.TimestampsUnixNano().Len()
				}
			}
		}
	}
	return count
}

func main() {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	check(err)
	if namespace == hostPIDNamespace || len(os.Args) < 3 {
		log.Fatal("usage, in a PID namespace of its own: otel-profiler HZ PID...")
	}
	factory := collector.NewFactory().(xreceiver.Factory)
	settings := factory.CreateDefaultConfig().(*config.Config)
	settings.PIDNamespaceTranslationMode = tracer.PIDNamespaceTranslationModeExact
	settings.SamplesPerSecond, err = strconv.Atoi(os.Args[1])
	check(err)
	check(settings.Validate())

	total := 0
	counter, err := xconsumer.NewProfiles(func(_ context.Context, profiles pprofile.Profiles) error {
		total += samplesOf(profiles, os.Args[2:])
		fmt.Println(total)
		return nil
	})
	check(err)
	telemetry := component.TelemetrySettings{Logger: zap.NewNop(), MeterProvider: noop.NewMeterProvider()}
	identity := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: telemetry}
	profiler, err := factory.CreateProfiles(context.Background(), identity, settings, counter)
	check(err)
	check(profiler.Start(context.Background(), nil))
	select {}
}
