package system

import "golang.org/x/sys/unix"

func peakResident() (int64, error) {
	var usage unix.Rusage
	err := unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return usage.Maxrss, err // in bytes, on this system alone
}

func volumeOf(dir string) (volume, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return volume{name: unix.ByteSliceToString(stat.Mntonname[:]), free: int64(stat.Bavail) * int64(stat.Bsize)}, err
}
