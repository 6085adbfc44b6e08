// Package zero is the engine: a ZeRO-style optimizer whose state is sharded among ranks and offloaded under a budget.
// It takes gradients from any source.
//
// # Words
//
// A parameter ([Param]) is a tensor that the engine keeps. Its weights are what the model sees, in the parameter's
// precision; its master is the float32 value that is updated. Parameters are packed into chunks; a rank's shard of
// a chunk is the part whose master, gradient and optimizer state it alone holds. The [Stage] says what else is sharded.
// That is for dense parameters: see [Kind] for tables whose rows ranks own, and for buffers.
//
// A [Lease] is a read-only view of a parameter's weights. A [Pass] is one backward pass, in which gradients are added.
// Passes add up until [Engine.Step] consumes the gradient or [Engine.ZeroGrad] drops it.
//
// [Engine.Save] writes a checkpoint, which [Engine.Load] reads on any number of ranks and under any memory settings.
//
// # Ranks
//
// Each rank has its own Engine, made from the same specs and config. A method marked collective must be called by
// every rank, in the same order. A rank may make any other call by itself, and is served by the others once they are
// waiting in a call of their own. Ranks that wait for different things get an error.
//
// All methods are safe for concurrent use, but the engines of one group make one call at a time.
//
// A call whose context has already ended fails and changes nothing, so the ranks can still Save with another context.
// A context that ends during a call may take the rank out of its group.
//
// # Memory
//
// The engine owns all of a parameter's memory but its Spec.Storage, and keeps it in the pool. A lease's buffer is valid
// until its Release, and a loan's until its Commit. Buffers and slices that a caller passes in are borrowed only until
// the call returns.
//
// If the pool's device is an accelerator, each chunk is updated where its optimizer state lies: there, for as many
// chunks as its budget has room for, and by the CPU for the rest. Both give the same bits.
package zero
