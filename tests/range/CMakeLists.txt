moorage_test(test_ranges)
