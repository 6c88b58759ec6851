package limits

// Bounds on a YAML or JSON file, whatever it is for.
const (
	// DocumentBytes fits the largest config store.
	DocumentBytes = 32 << 20
	// DocumentDepth is far beyond what people nest, and keeps recursion cheap.
	DocumentDepth = 200
	// DocumentAliasBytes bounds what aliases add to a document, so that a few
	// lines that refer to each other cannot expand to gigabytes.
	DocumentAliasBytes = 16 << 20
	// DocumentErrors is how many mistakes in one file are reported at once.
	DocumentErrors = 20
)
