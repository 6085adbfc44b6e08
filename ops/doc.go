// Package ops is tensors, operators and reverse-mode differentiation, on any device.
//
// A [Tape] is the scope of one computation, such as a training step. A [Tensor] is an unchanging row-major
// array on a tape, and operators are its methods; a program adds its own with [Tape.Apply].
//
// Gradients flow to leaves, of which there are two kinds. A watched tensor ([Tensor.Watch]) gets its
// gradient back as another tensor. A [Weight] lives elsewhere: it is leased while one kernel is launched,
// and its gradient goes to a [Sink]. Whatever is computed from a leaf joins the tape's graph, and saves the
// values that its gradient rules will read. [Tensor.Backward] walks the graph, and computes only the
// gradients that lead to the leaves it was asked for.
//
// # Errors
//
// The first error sticks to the tape. From then on operators do nothing and return placeholders, so a
// model needs no error handling: [Tape.Err], [Tensor.Backward] and any read of a tensor report it.
//
// # Memory
//
// A tape owns every tensor made on it. It takes their memory from its [Allocator], and gives each buffer
// back once no tensor views it and the graph no longer saves it. [Tensor.Free] drops a tensor early,
// backward drops saved values and passing gradients as it goes, and [Tape.Close] drops the rest. Values are
// copied on to and off a tape, so a caller's buffers stay the caller's. A [Cache] keeps memory from one
// tape to the next, a [SaveHook] moves saved values out of it, and [Tape.Recompute] does without them.
//
// # Axes
//
// Axes count from 0, or from the end if they are negative. Element-wise operators broadcast as PyTorch's do, by copying.
//
// # Types
//
// Arithmetic is in float32 or wider, and each result is rounded once. Types may be mixed:
//
//   - [Tensor.Linear], [Tensor.LinearT] and [Tensor.Conv2d] first cast their input to the weight's type, as
//     PyTorch's autocast does, and their result has that type.
//   - The norms, [Tensor.Rotary] and attention keep their input's type, whatever their weights' are.
//   - An element-wise operator, [Tensor.MatMul] or [Tensor.Concat] on different types gives float32.
//   - [Tape.Embedding], sums, means, softmaxes and losses always give float32.
//
// A tensor's gradient has the tensor's type, but a weight's is always float32. The order of every sum
// depends on the graph and its shapes alone, so results have the same bits for any number of threads.
package ops
