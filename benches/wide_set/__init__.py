"""The models of the wide benchmark, with seeded weights."""
