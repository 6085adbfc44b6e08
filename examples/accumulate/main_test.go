package main

func Example() {
	main()
	// Output:
	// ranks 1, passes 1: norm 5.00, centre [0.60 0.80]
	// ranks 1, passes 2: norm 5.00, centre [0.60 0.80]
	// ranks 2, passes 2: norm 5.00, centre [0.60 0.80]
}
