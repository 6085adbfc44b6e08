// Package nccl has ranks with a GPU each move their data through NVIDIA's NCCL, which it loads at run time.
//
// The ranks are joined already, by [comm.Run] or by MPI, and each calls [Run]. An exchange then goes through NCCL if it
// is more than a few kilobytes, and all its memory is the GPUs' or pinned for them. Anything else goes the way that it
// did before, as does news of a failure. NCCL only copies bytes, so sums have the bits that they have on any transport.
//
// NCCL takes its settings from its own environment variables. It trusts the network, and listens on it even when all
// ranks are on one machine; NCCL_SOCKET_IFNAME chooses the interface.
package nccl

// Inside, two goroutines serve each rank. The coordinator is the only user of the transport under this one, on which it
// holds rounds: every rank posts what it is ready for, and all come to the same decision. So an exchange is launched only
// when every rank has started it, and no kernel waits for a rank that is busy elsewhere or has closed. Nothing in NCCL
// tells of a rank that gives up or dies after that, so rounds go on while any kernel is under way, and when one fails
// the rest is aborted. An aborted kernel ends like any other, and may let its peers' kernels end with bytes that it never
// sent, so an exchange succeeds only in a round in which every rank says that its own has completed.
//
// The driver makes every call of NCCL, on one thread.
