// Goroutines that encode, hash, panic and collect garbage.
package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"runtime"
	"sort"
)

type order struct {
	Number int
	Items  []string
}

//go:noinline
func roundTrip(number int) int {
	text, _ := json.Marshal(order{number, []string{"tea", "rice"}})
	var decoded order
	if json.Unmarshal(text, &decoded) != nil {
		return 0
	}
	return decoded.Number
}

// Its stack grows, and a fault's signal becomes a panic at the bottom.
//
//go:noinline
func descend(depth int, pointer *int) int {
	var ballast [200]int
	ballast[depth] = depth
	if depth == 0 {
		return *pointer
	}
	return descend(depth-1, pointer) + ballast[depth/2]
}

func panics() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	descend(30, nil)
	return
}

func main() {
	results := make(chan int)
	for worker := 0; worker < 4; worker++ {
		go func(first int) {
			for number := first; number < first+10 && panics(); number++ {
				results <- roundTrip(number)
			}
		}(1 + worker*10)
	}
	numbers, sum := make([]int, 40), 0
	for index := range numbers {
		numbers[index] = <-results
		sum += numbers[index]
		if index == 20 {
			runtime.GC()
		}
	}
	sort.Ints(numbers)
	fmt.Printf("%d %d %.4x\n", sum, numbers[39], sha256.Sum256([]byte("abc")))
}
