package limits

import "time"

// Bounds on alerts and their receivers.
const (
	// Receivers is how many places alerts may go; the controller runs a loop for each.
	Receivers = 16
	// ReceiverBytes fits a URL, a token and a bundle of certificates.
	ReceiverBytes = 512 << 10
	// ReceiverHostLabels bounds the silences that one mute step makes in an Alertmanager.
	ReceiverHostLabels = 8
	// ReceiverTimeout bounds one request to a receiver.
	ReceiverTimeout = 10 * time.Second
	// ReceiverAnswerBytes bounds what is read of an answer, such as a list of silences.
	ReceiverAnswerBytes = 64 << 20
	// AlertBatch is how many alerts go in one request, and in one log entry.
	AlertBatch = 500
	// AlertTextBytes bounds the summary of an alert, the error in it, and the comment of a mute.
	AlertTextBytes = 1 << 10
	// StepAlertLife is how long a step's alert fires after its latest failure.
	StepAlertLife = time.Hour
	// StepAlertHosts is how many of the failed hosts a step's alert names.
	StepAlertHosts = 10
	// StepAlerts is how many may fire at once. A failure beyond that is only in its run.
	StepAlerts = 10_000
	// Mutes is how many mute steps may be in force at once.
	Mutes = 10_000
)
