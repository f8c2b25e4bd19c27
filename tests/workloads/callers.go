// Faults in `touch` 5 times under main > middle, and 3 times under a goroutine > middle. Then it stays busy for a while.
package main

import (
	"fmt"
	"sort"
	"syscall"
	"unsafe"
)

var next uintptr = 0x2000000000

// It has no frame, so a walk by frame pointer would skip its caller.
//
//go:noinline
func touch() {
	*(*byte)(unsafe.Pointer(next)) = 1
	next += 4 << 20
}

//go:noinline
func middle(count int) {
	for ; count > 0; count-- {
		touch()
	}
}

func helper(done chan bool) {
	middle(3)
	done <- true
}

func main() {
	flags := syscall.MAP_PRIVATE | syscall.MAP_ANON | syscall.MAP_FIXED
	syscall.Syscall6(syscall.SYS_MMAP, next, 64<<20, syscall.PROT_WRITE, uintptr(flags), ^uintptr(0), 0)
	middle(5)
	done := make(chan bool)
	go helper(done)
	<-done
	var texts []string
	for i := 0; i < 300000; i++ {
		texts = append(texts, fmt.Sprint(i*7919%100003))
	}
	sort.Strings(texts)
}
