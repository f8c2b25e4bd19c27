/* A user's programs, which open and close whichever gate they are given. Tests run them by hand. */
#include <pyperfbpf.h>

char LICENSE[] SEC("license") = "GPL";

SEC("raw_tp")
int open_gate(void)
{
	return ppb_gate_open();
}

SEC("raw_tp")
int close_gate(void)
{
	ppb_gate_close();
	return true;
}
