"""perf_event_open: event names, attributes, descriptors, rings and records."""
