// A handler that is slow only while Go's collector runs, or while another goroutine holds its lock.
//
// Usage: collector SECONDS gc|lock
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
)

type node struct {
	next    *node
	payload [4]*node
}

var (
	live   []*node
	latest []*node
	prices sync.Mutex
)

//go:noinline
func lookUp() {
	prices.Lock() // the line of lookUp
	prices.Unlock()
}

//go:noinline
func handle(nodes int) {
	lookUp()
	latest = make([]*node, nodes)
	for start := time.Now(); time.Since(start) < 30*time.Microsecond; {
	}
}

func reprice() {
	for range time.Tick(50 * time.Millisecond) {
		prices.Lock()
		time.Sleep(10 * time.Millisecond)
		prices.Unlock()
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	nodes := 0
	if os.Args[2] == "gc" {
		nodes = 1500
		for index := 0; index < 500000; index++ {
			live = append(live, &node{next: &node{}})
		}
	} else {
		go reprice()
	}
	for start := time.Now(); time.Since(start).Seconds() < seconds; {
		handle(nodes)
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fmt.Printf("collections=%d\n", stats.NumGC)
}
