// Package nn builds networks whose weights a [zero.Engine] keeps. It is the only bridge between packages ops
// and zero.
//
// A [Layer] is a description: which parameters it has, and what it computes from them. It holds no values, so
// all ranks may share one. Its Specs go to [zero.New]; [Bind] then joins it to that engine as a [Model], which
// runs forward on a tape and backward into the engine.
//
// A model has a [Mode], which says what dropout and a layer with running statistics do. Those are buffers in the engine.
//
// A parameter is known by its full name, as in PyTorch's state_dict, and has PyTorch's layout and initial
// distribution. Layers that are given the same name share their parameters. To freeze one parameter, or to
// set its precision or group, change its Spec before making the engine.
//
// The engine owns the weights and their gradients, and the tape owns the activations. A model leases a weight
// only while a kernel that reads it is launched, either whole or by [Model.Tiles]. So it runs in the least memory
// that the engine accepts, plus room for the largest weight or tile if that is larger than a chunk.
//
// [Activations] gives a rank's tapes their memory from the engine's pool, so that one budget covers both.
package nn
