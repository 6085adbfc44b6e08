package main

func Example() {
	main()
	// Output:
	// step  0: loss under attack 1.0, clipped: true
	// step 15: loss under attack 0.0, clipped: false
	// step 30: loss under attack 0.0, clipped: false
}
