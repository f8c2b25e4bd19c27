/* Groups a column by hashing. numpy can do that only by sorting it, which takes several times as long. */
#pragma once
#include <stdint.h>

/* Numbers the distinct values in the order in which they first appear. `ids` gets each value's number, and `distinct`
 * each number's value. Returns how many there are, or -1 if that is above `most` or memory ran out. */
int64_t ppb_number_values(const uint64_t *values, int64_t count, int64_t *ids, uint64_t *distinct, int64_t most);
