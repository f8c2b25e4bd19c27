// Faults 7 times in a method, on places.c's arena.
extern "C" {
    fn mmap(at: usize, size: usize, prot: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
}

mod arena {
    pub struct Pages(pub *mut u8);

    impl Pages {
        #[inline(never)]
        pub fn touch(&self, count: usize) {
            for page in 0..count {
                unsafe { self.0.add(page * 4096).write_volatile(1) }
            }
        }
    }
}

fn main() {
    arena::Pages(unsafe { mmap(0x20_0000_0000, 7 * 4096, 3, 0x32, -1, 0) }).touch(7);
}
