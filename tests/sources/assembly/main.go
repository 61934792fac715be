// Calls assembly that uses the goroutine's register for something else.
package main

func scratch(value int) int

// The symbol of this function only looks like that of a cold part.
//
//go:noinline
func coldStart(value int) int { return scratch(value) + 1 }

func main() {
	for round := 0; round < 20; round++ {
		coldStart(round)
	}
}
