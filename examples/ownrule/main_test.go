package main

func Example() {
	main()
	// Output:
	// step  0: loss 1.875
	// step 10: loss 0.023
	// step 20: loss 0.001
	// used the disk: true
}
