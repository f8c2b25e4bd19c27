// Faults 100 times in main.toucher, on pages from 0x2000000000 on.
package main

import (
	"syscall"
	"unsafe"
)

const base = 0x2000000000

//go:noinline
func toucher(pages uintptr) {
	for i := uintptr(0); i < 100; i++ {
		*(*byte)(unsafe.Pointer(pages + i*4096)) = 1
	}
}

func main() {
	flags := uintptr(syscall.MAP_PRIVATE | syscall.MAP_ANON | syscall.MAP_FIXED)
	pages, _, _ := syscall.Syscall6(syscall.SYS_MMAP, base, 100*4096, syscall.PROT_READ|syscall.PROT_WRITE, flags, 0, 0)
	toucher(pages)
}
