package workflow

// Keys are those that the parser accepts, by the schema's name for their mapping.
var Keys = map[string][]string{
	"":     workflowKeys,
	"step": stepKeys,

	"param": paramKeys, "rollout": rolloutKeys, "for_each": loopKeys, "retry": retryKeys, "alert": alertKeys, "script": scriptKeys,
	"push": pushKeys, "wait": waitKeys, "reboot": rebootKeys, "approve": approveKeys, "mute": muteKeys, "drain": drainKeys,
}
