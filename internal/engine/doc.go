// Package engine has what the parts of an engine share. Package zero puts the parts together, and calls them in order.
//
// Each part owns its state, is given the others that it needs, and knows nothing of the engine:
//
//	Lifecycle            which calls are legal now
//	Peers                how this rank meets the others, and fails with them
//	Shards               this rank's chunks, and the pins of their planes
//	gather.Gatherer      weights: gathered copies, the prefetch, and publishing a changed shard
//	reduce.Reducer       dense gradients on their way to their owners, and what the passes so far add up to
//	sparse.Exchange      rows of sparse tensors on their way, in either direction
//	update.Stepper       rules, rates and the loss scale; it queues each chunk's update
//	persist.Checkpointer saving and loading, in package checkpoint's format
//
// The lock of the rank's rendezvous guards them all. A method that all ranks must call together says so.
package engine
