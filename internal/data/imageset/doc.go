// Package imageset finds labelled images in a folder, and reads them on demand.
//
// The formats are IDX, CIFAR's binary files, Parquet, and folders of pictures by class. Opening any of them makes a
// record of each image: its pixels, its JPEG or PNG bytes, or the path of its file. The records lie end to end in a
// spool, which is a nameless file unless it is small. Memory holds twelve bytes an image: a label, and where its
// record ends.
package imageset
