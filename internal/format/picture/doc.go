// Package picture turns JPEG and PNG files into a model's input, as PIL and timm's evaluation transform would, so
// that pretrained weights see what they were scored on.
//
// [Measure] reads a file's header, [Decode] its pixels, and a [View] renders them: it resizes the picture and cuts
// a window out of it. Only the window's pixels are computed, from the decoder's own storage, a line at a time.
//
// Colours are taken as they are stored, like PIL's convert("RGB"): alpha is dropped and the colour under it is
// kept, and colour profiles and gamma are ignored. Of a 16-bit sample, the high byte counts.
package picture
