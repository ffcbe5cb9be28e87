# A bucket in which no version can be deleted before its time, by anyone.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

locals {
  policy = jsondecode(file(var.retention_policy))
}

# Whoever deletes this key makes the evidence unreadable, lock or no lock.
resource "aws_kms_key" "evidence" {
  description         = "Encrypts ${var.bucket}"
  enable_key_rotation = true

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket" "evidence" {
  bucket              = var.bucket
  object_lock_enabled = true
  tags                = { RetentionPolicy = local.policy.policy_version }
}

resource "aws_s3_bucket_versioning" "evidence" {
  bucket = aws_s3_bucket.evidence.id

  versioning_configuration {
    status = "Enabled"
  }
}

# sealpipe sets each object's lock itself. This covers what anything else writes.
resource "aws_s3_bucket_object_lock_configuration" "evidence" {
  bucket = aws_s3_bucket_versioning.evidence.bucket

  rule {
    default_retention {
      mode = "COMPLIANCE"
      days = local.policy.retention_days[local.policy.default_class]
    }
  }
}

resource "aws_s3_bucket_server_side_encryption_configuration" "evidence" {
  bucket = aws_s3_bucket.evidence.id

  rule {
    bucket_key_enabled = true

    apply_server_side_encryption_by_default {
      sse_algorithm     = "aws:kms"
      kms_master_key_id = aws_kms_key.evidence.arn
    }
  }
}

resource "aws_s3_bucket_public_access_block" "evidence" {
  bucket                  = aws_s3_bucket.evidence.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_policy" "evidence" {
  bucket = aws_s3_bucket_public_access_block.evidence.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "OnlyOverTls"
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:*"
        Resource  = [aws_s3_bucket.evidence.arn, "${aws_s3_bucket.evidence.arn}/*"]
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
      {
        Sid       = "NoOverwrite"
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:PutObject"
        Resource  = "${aws_s3_bucket.evidence.arn}/*"
        Condition = { Null = { "s3:if-none-match" = "true" } }
      },
      {
        # The permission that places a hold also lifts one.
        Sid       = "WriterLiftsNoHold"
        Effect    = "Deny"
        Principal = { AWS = aws_iam_role.identity["writer"].arn }
        Action    = "s3:PutObjectLegalHold"
        Resource  = "${aws_s3_bucket.evidence.arn}/*"
        Condition = { StringEquals = { "s3:object-lock-legal-hold" = "OFF" } }
      },
    ]
  })
}

output "kms_key_arn" {
  value = aws_kms_key.evidence.arn
}
