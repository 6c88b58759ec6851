// Package version names this build.
package version

// Version is the release; a build may set it with the linker's -X flag.
var Version = "0.1.0-dev"
