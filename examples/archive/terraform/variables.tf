variable "bucket" {
  description = "The name of the new bucket."
  type        = string
}

variable "retention_policy" {
  description = "The path of the retention policy. Run `sealpipe verify` on it before planning."
  type        = string
}

variable "principals" {
  description = "The ARNs that may assume each role."
  type = object({
    writer   = list(string)
    verifier = list(string)
    checker  = list(string)
  })

  validation {
    condition     = length(setintersection(var.principals.writer, var.principals.verifier)) == 0
    error_message = "A verifier must be independent: no principal may be a writer too."
  }
}
