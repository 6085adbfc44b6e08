package checkpoint

// SystemFS is what a Folder uses if its FS is nil.
var SystemFS FS = systemFS{}

// MaxOpen is the number of files that a Checkpoint keeps open.
const MaxOpen = maxOpen
