package main

func norms() {
	moments()
	normalize()
	gradSums()
	inputGrad()
	channelMoments()
	channelNormalize()
	channelGradSums()
	channelInputGrad()
}
