// Package optim describes update rules and learning-rate schedules.
//
// A [Rule] is a plain value, which an engine copies. It holds no state: the engine keeps each rule's state,
// in float32, sharded and offloaded with the weights. In the equations, w is a weight, g its gradient after
// unscaling and clipping, and t the number of updates that its parameter has had, this one included.
//
// A [Schedule] scales the rate of every rule, step by step.
package optim
