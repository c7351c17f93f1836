// SPDX-License-Identifier: GPL-2.0

// Allocates several heap arenas from goroutines, collects garbage, and checks that the live objects are intact.
package main

import (
	"os"
	"runtime"
)

func main() {
	const bufferCount, bufferSize = 4, 40 << 20
	buffers := make(chan []byte, bufferCount)
	for i := 0; i < bufferCount; i++ {
		go func() {
			buffer := make([]byte, bufferSize)
			buffer[bufferSize-1] = 1
			buffers <- buffer
		}()
	}
	runtime.GC()
	for i := 0; i < bufferCount; i++ {
		if (<-buffers)[bufferSize-1] != 1 {
			os.Exit(1)
		}
	}
}
