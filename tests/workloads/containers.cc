// Keeps libstdc++, the allocator and the exception machinery busy, in two threads.
#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static int risky(int depth)
{
	std::string cleanup(40, 'x');
	if (!depth)
		throw std::runtime_error(cleanup);
	return risky(depth - 1) + cleanup.size();
}

static void work()
{
	for (int round = 0; round < 12; round++) {
		std::map<std::string, std::vector<double>> table;
		for (int i = 0; i < 10000; i++) {
			std::ostringstream key;
			key << i * 7919 % 1000 * 0.5;
			auto &values = table[key.str()];
			values.push_back(i * 31 % 97);
			std::sort(values.begin(), values.end());
			try {
				if (i % 20 == 0)
					risky(5);
			} catch (const std::exception &) {
			}
		}
	}
}

int main()
{
	std::thread other(work);
	work();
	other.join();
}
