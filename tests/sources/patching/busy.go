// Goroutines that grow, fault and are preempted, while the collector and the profiler run.
// Each line of its input has it call asked 100 times.
package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
)

type node struct {
	next  *node
	value int
}

//go:noinline
func asked(value int) int { return value*1000003 + 1 }

//go:noinline
func deep(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{deep(depth - 1), depth}
}

//go:noinline
func sum(list *node) (total int) {
	for ; list != nil; list = list.next {
		total += list.value
	}
	return
}

//go:noinline
func first(list *node) int { return list.value }

func faults() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	first(nil)
	return
}

func work() {
	for {
		done := make(chan bool)
		go func() { done <- sum(deep(500)) == 125250 && faults() }()
		if !<-done {
			os.Exit(1)
		}
	}
}

func main() {
	pprof.StartCPUProfile(io.Discard)
	go work()
	go work()
	go func() {
		for {
			runtime.GC()
		}
	}()
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		total := 0
		for call := 0; call < 100; call++ {
			total += asked(call)
		}
		fmt.Println(total)
	}
}
