/* What the BPF code that reads labels keeps in a CPU's slot. docs/labels.md gives the format of their record. */
#pragma once

#define PPB_LABEL_VALUE 256 /* bytes, at most */
#define PPB_LABEL_COLUMNS 16 /* that one sample can carry */

/* The ContextVar that holds the record in one interpreter of one process. */
struct ppb_label_variable {
	unsigned long long interpreter, address, stamp_address;
	unsigned int hash, uses;
};

/* A node of a context's tree that is being searched, as the addresses of its next entry and of its end. */
struct ppb_label_level {
	unsigned long long at, end, has_keys;
};

/* What must stay the same for a thread's labels to be the same. */
struct ppb_label_moment {
	unsigned long long interpreter, thread, context, switches, stamp;
};

struct ppb_labels {
	struct ppb_label_moment moment; /* at which `size` and `object` were read */
	unsigned long long size; /* of the record, or 0 if this sample has none */
	unsigned long long cursor, outcome, depth, key;
	struct ppb_label_level levels[8];
	struct ppb_label_variable variables[64];

	/* Copies of the process's memory. Each has room beyond what is read, since the verifier cannot know an offset. */
	unsigned char node[528], object[11400];
};
