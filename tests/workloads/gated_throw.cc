// Throws through, and within, the gated function server::handle. Prints as gated.c does.
#include "gated.h"

namespace server {
struct Step {
	void (*take)(void);
	~Step() { take(); }
};

OPAQUE void handle(void (*body)(void))
{
	Step unwinding{inside};
	inside();
	body();
}
} // namespace server

OPAQUE static void fail(void)
{
	throw 7;
}

OPAQUE static void catch_within(void)
{
	try {
		server::handle(fail);
	} catch (int) {
		inside();
	}
}

OPAQUE static void pass_through(void)
{
	server::Step unwinding{deep_outside};
	far_below(server::handle, fail);
}

int main()
{
	int caught = 0;

	map_pages();
	for (int i = 0; i < 3; i++) {
		try {
			pass_through();
		} catch (int value) {
			caught += value;
			deep_outside();
		}
		server::handle(catch_within);
		outside();
	}
	return caught != 21;
}
