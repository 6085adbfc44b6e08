// Package device names the memory that the rest of zeroshard works on.
//
// A [Device] is a memory and the processor that computes on it. Work on a device is done in the order
// it was given, but perhaps later: [Device.Wait], and any copy to the host, wait for it.
//
// A [Buffer] is a typed view of a device's memory. Like a slice, it owns nothing: whoever allocated the
// memory frees it, and says how long views of it stay valid. Only this package knows whether the host can
// address a buffer, so code that moves values with [Copy], [Buffer.ReadFloats] and [Buffer.WriteFloats]
// runs on any device.
package device
