package main

func norms() {
	moments()
	normalize()
	gradSums()
	inputGrad()
}
