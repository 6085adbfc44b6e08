// Package disk has temporary files, and direct I/O.
//
// Direct I/O keeps large files out of the page cache, which a cgroup counts against its limit. Open a file with
// Flag and then call Bypass. From then on, the address, length and offset of each read or write must be multiples of
// hostmem.Align. A file system without direct I/O works as it is.
package disk
