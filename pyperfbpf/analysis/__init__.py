"""What users do with samples: select, rank, compare, show and save them."""
